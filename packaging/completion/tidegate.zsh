#compdef tidegate
# Completion for tidegate in zsh. Commands and options come from its own --help.

local program=${~words[1]} subcommand=$words[2] line action MATCH MBEGIN MEND
local -a specs match mbegin mend

if (( CURRENT == 2 )); then
  for line in ${(f)"$($program --help)"}; do
    [[ $line =~ '^  ([a-z-]+) +(.*)' ]] && specs+=("$match[1]:$match[2]")
  done
  _describe command specs
  return
fi

local dashes=${words[(i)--]}
if [[ $subcommand == run ]] && (( dashes < CURRENT )); then
  shift $dashes words
  (( CURRENT -= dashes ))
  _normal
  return
fi

for line in ${(f)"$($program $subcommand --help 2>/dev/null)"}; do
  [[ $line =~ '^  (--[a-z0-9-]+)( ([A-Z]+))? *(.*)' ]] || continue
  case $match[1]:$match[3] in
    --proxy:*) action='(nginx caddy traefik envoy haproxy ingress-nginx)' ;;
    *:FILE | *:OUT) action=_files ;;
    *) action= ;;
  esac
  specs+=("$match[1]${match[3]:+=}[${match[4]//[\[\]]/}]${match[3]:+:$match[3]:$action}")
done
case $subcommand in
  replay | check-config) specs+=('*:file:_files') ;;
  *) specs+=('*:key:( )') ;;
esac

shift words
(( CURRENT-- ))
_arguments '--help[show options and examples]' $specs
