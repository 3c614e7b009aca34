# Completion for tidegate in fish. Commands and options come from its own --help.

function __tidegate_is_at
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"; and not contains -- -- $words
end

function __tidegate_complete_command
    set -l words (commandline -opc)
    set -l dashes (contains -i -- -- $words)
    test "$words[2]" = run -a -n "$dashes"; or return
    set -e words[1..$dashes]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct) | string collect -a)
end

complete -c tidegate -f -a '(__tidegate_complete_command)'
complete -c tidegate -n 'not contains -- -- (commandline -opc)' -l help -d 'show options and examples'
complete -c tidegate -n __fish_use_subcommand -l version -d 'print the version'
complete -c tidegate -n '__tidegate_is_at replay; or __tidegate_is_at check-config' -F

tidegate --help | string replace -rf '^  ([a-z-]+) +' '$1 ' | while read -l subcommand summary
    complete -c tidegate -n __fish_use_subcommand -a $subcommand -d $summary
    tidegate $subcommand --help |
        string replace -rf '^  --([a-z0-9-]+)(?: ([A-Z]+))? *' '$1 =$2 ' |
        while read -l option value description
            set -l takes
            switch $option$value
                case 'proxy=*'
                    set takes -x -a 'nginx caddy traefik envoy haproxy ingress-nginx'
                case '*=FILE' '*=OUT'
                    set takes -r -F
                case '*='
                case '*'
                    set takes -x
            end
            complete -c tidegate -n "__tidegate_is_at $subcommand" -l $option -d "$description" $takes
        end
end
