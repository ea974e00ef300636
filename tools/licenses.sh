#!/bin/sh
# Gathers the licence of each Debian package that holds one of the files, with the common texts that it refers to.
# usage: tools/licenses.sh FOLDER NAME:FILE...
set -eu

folder=$1
shift
mkdir -p "$folder"
for row; do
  package=$(dpkg-query --search "$(realpath "${row#*:}")")
  notice=/usr/share/doc/${package%%:*}/copyright
  cp "$notice" "$folder/${row%%:*}"
  grep -o '/usr/share/common-licenses/[[:alnum:].-]*[[:alnum:]]' "$notice" | xargs -r cp -f -t "$folder"
done
