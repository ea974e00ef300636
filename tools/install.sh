#!/bin/sh
# Installs or removes the files that tools/make/install.mk lists, which also sets the variables.
# usage: tools/install.sh install|uninstall KIND:SOURCE:DESTINATION...
#
#   binary, archive   a copy without debug information
#   text              a copy
#   link              a symbolic link to SOURCE
#   pkg-config        the description of the library SOURCE
#   cmake             a copy with @VERSION@, @SONAME@ and @INCLUDEDIR@ filled in, the last relative to LIBDIR
set -eu

refuse() {
  echo "Cannot $action: $1" >&2
  exit 1
}

# Sets kind, source, folder and path.
read_row() {
  kind=${1%%:*} source=${1#*:} destination=${1##*:}
  source=${source%:*}
  folder=$(printenv "${destination%%/*}") || refuse "$1 names no folder"
  path=$DESTDIR$folder/${destination#*/}
}

check_folder() {
  case $1 in
    /*[,:\$\(\)]* | /*"
"*) refuse "pkg-config and the linker cannot name '$1'; choose a folder without , : \$ ( ) or a line break" ;;
    /*) ;;
    *) refuse "'$1' is not an absolute path" ;;
  esac
}

# A folder as tenon.pc writes it: escaped, and from ${prefix} where it lies there, so that the tree can be moved.
pc_folder() {
  case $1 in
    "$PREFIX"/*) pc_escape "\${prefix}${1#"$PREFIX"}" ;;
    *) pc_escape "$1" ;;
  esac
}
pc_escape() { printf '%s' "$1" | sed "s/[[:space:]\\\\\"'#]/\\\\&/g"; }

describe_library() {
  cat <<END
prefix=$(pc_escape "$PREFIX")
includedir=$(pc_folder "$INCLUDEDIR")
libdir=$(pc_folder "$LIBDIR")

Name: Tenon
Description: A tensor op engine, scripted in Lua 5.4
Version: $VERSION
Requires.private: lua5.4
Cflags: -I\${includedir}
Libs: -L\${libdir} ${RPATH:+-Wl,-rpath,$(pc_folder "$RPATH") }-l$source
Libs.private: $SYSTEM_LIBRARIES
END
}

fill_in_for_cmake() {
  headers=$(realpath -ms --relative-to="$LIBDIR" "$INCLUDEDIR" | sed 's/[\\&|]/\\&/g')
  sed "s|@VERSION@|$VERSION|; s|@SONAME@|$SONAME|; s|@INCLUDEDIR@|$headers|" "$source"
}

write_file() {
  case $kind in
    binary) install -m 755 "$source" "$1" && $STRIP --strip-debug "$1" ;;
    archive) install -m 644 "$source" "$1" && $STRIP --strip-debug "$1" ;;
    text) install -m 644 "$source" "$1" ;;
    link) ln -s "$source" "$1" ;;
    pkg-config) describe_library > "$1" ;;
    cmake) fill_in_for_cmake > "$1" ;;
    *) refuse "$kind is no kind of file" ;;
  esac
}

# Every file is written beside its place before any is renamed, so a failure leaves an earlier installation whole, and
# programs that are running keep the library that they have.
install_all() {
  umask 022
  trap 'for row; do read_row "$row"; rm -f "$path.new" 2>/dev/null || :; done' EXIT
  trap 'exit 1' HUP INT TERM
  for row; do
    read_row "$row"
    mkdir -p "${path%/*}"
    rm -f "$path.new"
    write_file "$path.new"
  done
  for row; do
    read_row "$row"
    mv -fT "$path.new" "$path"
    printf 'install %s\n' "$path"
  done
}

# Folders that others share stay, even if they are empty.
uninstall_all() {
  for row; do
    read_row "$row"
    if [ -e "$path" ] || [ -L "$path" ]; then
      rm "$path"
      printf 'remove %s\n' "$path"
    fi
    while [ "${destination#*/tenon/}" != "$destination" ]; do
      destination=${destination%/*} path=${path%/*}
      [ ! -d "$path" ] || rmdir --ignore-fail-on-non-empty "$path"
    done
  done
}

action=$1
shift
for row; do
  read_row "$row"
  check_folder "$folder"
done
"${action}_all" "$@"
