# shellcheck shell=bash
# Bash completion for trainctl. Commands and options come from its --help, and jobs from the daemon.

_trainctl_offer() {
    local word
    while read -r word; do
        [[ $word != "$1"* ]] || COMPREPLY+=("$word")
    done
}

# Ids, and the names that need no quoting.
_trainctl_jobs() {
    timeout 10 "$@" list 2>/dev/null |
        awk -F '  +' 'NR > 1 { print $1; if ($2 ~ /^[[:alnum:]][[:alnum:]_.-]*$/) print $2 }'
}

_trainctl() {
    local program=${1/#\~\//$HOME/} current=$2 previous=$3
    local command='' arguments=0 daemon_options=() i word
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        case $word in
        --socket | --state-dir) daemon_options+=("$word" "${COMP_WORDS[++i]}") ;;
        --all | --csv | --dry-run | --embedding | --follow | --help | --json | --purge | --spec | -[fhn]) ;;
        = | : | -?*) ((++i)) ;;
        *) if [[ $command ]]; then ((++arguments)); else command=$word; fi ;;
        esac
    done

    local choices=()
    case $previous in
    --format) choices=(safetensors onnx huggingface peft) ;;
    --effort) choices=(quick normal thorough) ;;
    --checkpoint) choices=(best latest) ;;
    --split) choices=(train val) ;;
    --state) choices=(queued running paused succeeded failed cancelled) ;;
    esac
    if ((${#choices[@]})); then
        _trainctl_offer "$current" < <(printf '%s\n' "${choices[@]}")
    elif ((i > COMP_CWORD)); then
        return # an option's value: the shell offers files
    elif [[ $current == -* ]]; then
        _trainctl_offer "$current" < <("$program" ${command:+"$command"} --help 2>/dev/null |
            sed -nE 's/^  (-., | {4})(--[a-z-]+).*/\2/p')
    elif [[ -z $command ]]; then
        _trainctl_offer "$current" < <("$program" --help | sed -nE 's/^  ([a-z]+) .*/\1/p')
    elif [[ $command == pull ]]; then
        compopt +o default 2>/dev/null || true # its arguments are not files
    elif ((arguments == 0)) && "$program" --help | grep -qE "^  $command \[?JOB"; then
        # A URL on the line is split at its colons, so no daemon is asked then.
        [[ " ${COMP_WORDS[*]} " == *" --url "* ]] ||
            _trainctl_offer "$current" < <(_trainctl_jobs "$program" "${daemon_options[@]}")
    fi
}

complete -o default -F _trainctl trainctl
