# Completion for tidegate in bash. Commands and options come from its own --help.

_tidegate_offer() {
  mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_tidegate_offer_files() {
  compopt -o default 2>/dev/null
}

_tidegate() {
  local program=${1/#\~\//$HOME/} current=$2 previous=$3 subcommand=${COMP_WORDS[1]} i options
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    _tidegate_offer "--help --version $("$program" --help | sed -n 's/^  \([a-z-]*\) .*/\1/p')" \
      "$current"
    return
  fi

  for ((i = 2; i < COMP_CWORD; i++)); do
    if [[ $subcommand == run && ${COMP_WORDS[i]} == -- ]]; then
      if declare -F _command_offset >/dev/null; then
        _command_offset $((i + 1))
      elif ((i + 1 == COMP_CWORD)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$current")
      else
        _tidegate_offer_files
      fi
      return
    fi
  done

  # Bash splits --config=FILE into three words.
  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
  # One a line, as "--json" or "--config FILE".
  options=$("$program" "$subcommand" --help 2>/dev/null |
    sed -En 's/^  (--[a-z0-9-]+( [A-Z]+)?).*/\1/p')
  if [[ $previous == --proxy ]]; then
    _tidegate_offer "nginx caddy traefik envoy haproxy ingress-nginx" "$current"
  elif [[ $previous == --* && ($options == *"$previous FILE"* || $options == *"$previous OUT"*) ]]; then
    _tidegate_offer_files
  elif [[ $previous == --* && $options == *"$previous "* ]]; then
    return
  elif [[ $current == -* ]]; then
    _tidegate_offer "--help $(cut -d ' ' -f 1 <<<"$options")" "$current"
  elif [[ $subcommand == replay || $subcommand == check-config ]]; then
    _tidegate_offer_files
  fi
}

complete -F _tidegate tidegate
