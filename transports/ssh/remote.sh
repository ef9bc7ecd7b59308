# The server's side of the `ssh` method and of `execCmd`, sent after a line that sets $mark.
# POSIX sh and utilities, and beyond them only `head -c`, `stat -c`, `readlink` and `date +%s`. No path starts with a dash.

nl='
'
own_locale=${LC_ALL-}
export LC_ALL=C # names are bytes, and complaints are in English
unset CDPATH POSIXLY_CORRECT
exec 2>&1 4>&1

# Ends a reply with whether the last command failed.
reply() {
    printf '%s%d\n' "$mark" $(($? != 0))
}

refuse() {
    echo "$1"
    return 1
}

# Opening a pipe would wait for ever.
regular() {
    [ -f "$1" ] || [ ! -e "$1" ] || refuse 'it is not a regular file'
}

do_check() {
    for program in head stat readlink find grep dd mv rm mkdir; do
        command -v $program >/dev/null || refuse "it has no $program" || return
    done
    stat -c %s / >/dev/null 2>&1 || refuse 'its stat does not take -c'
}

# Size and time, then what else shows a change.
do_look() {
    stat -L -c '%s %Y %i %y' "$1"
}

# PATH OFFSET. Three replies: a look, the bytes, another look. If the first fails, it is the only one.
do_get() {
    regular "$1" && command exec 3<"$1" && seen=$(do_look "$1") || return
    size=${seen%% *}
    start=$(($2 > size ? 0 : $2))
    echo "$seen"
    reply
    # Counted, so as not to chase a file that grows.
    complaint=$({
        { [ $start = 0 ] || dd bs=1 skip=$start count=0; } && dd bs=262144 count=$(((size - start) / 262144 + 1))
    } <&3 2>&1 >&4)
    status=$?
    exec 3<&-
    [ $status = 0 ]
    reply
    if [ $status = 0 ]; then do_look "$1"; else refuse "${complaint%%"$nl"*}"; fi
}

# PATH OFFSET. The file stays open, so one that is deleted meanwhile is not made again.
open() {
    regular "$1" || return
    if [ "$2" = 0 ]; then
        command exec 3>"$1"
    elif complaint=$(dd if=/dev/null of="$1" bs=1 seek="$2" 2>&1); then # cuts it there
        command exec 3>>"$1"
    else
        refuse "${complaint%%"$nl"*}"
    fi
}

# COUNT [PATH OFFSET], followed by that many bytes. `head` may read ahead, but nothing is sent before the reply.
do_put() {
    if [ $# = 1 ] || open "$2" "$3"; then
        [ "$1" = 0 ] || head -c "$1" >&3 || {
            exec 3>&-
            return 1
        }
    else
        [ "$1" = 0 ] || head -c "$1" >/dev/null
        return 1
    fi
}

# PATH MODE LOOK, then as for do_put. Three replies: the write, the mode, a look. If the first fails, it is the only one.
do_put_last() {
    path=$1 mode=$2 look=$3
    shift 3
    do_put "$@" || return
    reply
    [ -z "$mode" ] || chmod "$mode" "$path"
    reply
    [ "$look" = 0 ] || do_look "$path"
    status=$?
    exec 3>&-
    return $status
}

do_rename() {
    if [ -d "$2" ]; then refuse 'it is a directory'; else mv -f "$1" "$2"; fi
}

do_remove() {
    rm -f "$1"
}

do_mkdir() {
    mkdir "$1"
}

# Three replies: the time, the records, then any complaints.
# A record is ./NAME/, for a link >TARGET, a newline and a NUL,
# and then mode, size and time on a line. Only a slash can end a name, and only a NUL a target.
# A link has a second record, with its own mode.
do_list() {
    date +%s
    reply
    complaint=$({
        cd -P "$1" 2>/dev/null || {
            do_look "$1/." >/dev/null # unlike cd, it says why
            exit 99
        }
        # No brackets: BusyBox's find forgets an -exec ... + that stands in them.
        find . ! -name . -prune -exec sh -c '
            for name; do
                [ -L "$name" ] || continue
                printf "%s/>" "$name"
                readlink "$name"
                printf "\000"
                stat -L -c "%f %s %Y" "$name" 2>/dev/null || echo 0 0 0
            done
            exec stat -c "%n/%f %s %Y" "$@"' sh {} +
    } 2>&1 >&4)
    status=$?
    reply
    case $status:$complaint in
    0:*) ;;
    1:?*) ! printf '%s\n' "$complaint" | grep -v 'No such file or directory$' ;; # files may go meanwhile
    *) refuse "$complaint" ;;
    esac
}

# SCRIPT FILENAME DIRNAME BASENAME. Prints the end of its output, then its status on a line.
do_run() {
    {
        LC_ALL=$own_locale TRADEWIND_FILENAME=$2 TRADEWIND_DIRNAME=$3 TRADEWIND_BASENAME=$4 \
            sh -c "$1" </dev/null 2>&1 3>&- 4>&-
        printf '\n%d\n' $?
    } | tail -c 300
}

# One command, so that the shell has read all of this before the first request is sent. `read` never reads ahead.
{
    reply
    while IFS= read -r line; do
        case $line in "$mark "*)
            eval "${line#* }"
            reply
            ;;
        esac
    done
    exit
}
