# shellcheck shell=bash
# Runs a check on each C++ file of a build, and remembers passes as ccache remembers objects: a file
# is checked again only if it, a header, a flag or the check has changed. Source common.sh first.

need_packages clang-22
clang="clang++-22 -std=c++20 -w -idirafter $(g++ -print-file-name=include)"
export clang passed_folder=${cache_folder:?}/passed project_folder=$PWD

# check_one FUNCTION "FLAGS FILE"
check_one() {
  local includes key
  includes=$(eval "$clang $2 -M" | tr -s '\\ \n' '\n' | tail -n +2) || return
  key=$({ echo "$check_version $2" && xargs cat <<<"$includes"; } | sed "s|$project_folder||g" | sha256sum)
  [[ ! -e $passed_folder/${key%% *} ]] || return 0
  "$1" "$2" "$includes" && touch "$passed_folder/${key%% *}"
}
export -f check_one

# check_each_file PRESET FUNCTION [FILES that define the check...]
# The exported function gets "FLAGS FILE", as ninja quotes them for the shell, and the included files.
check_each_file() {
  mkdir -p "$passed_folder"
  find "$passed_folder" -type f -mtime +30 -delete
  check_version=$({ clang++-22 --version && cat "${@:3}"; } | sha256sum)
  export check_version
  ninja -C "build/$1" -t commands |
    sed -nE 's/ -[OWf][^ ]*//g; s/^.*[+][+] (.*) -MD .* -c (.*[.](cc|cxx))$/\1 \2/p' |
    xargs -d '\n' -n 1 -P "$(job_count)" bash -o pipefail -c 'check_one "$@"' bash "$2"
}
