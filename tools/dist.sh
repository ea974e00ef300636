#!/bin/sh
# Writes FOLDER/NAME.tar.gz. Its bytes depend only on the sources and the date of the last commit, so an unpacked archive
# gives the same one again.
# usage: tools/dist.sh NAME FOLDER
set -eu
name=$1 folder=$2
archive=$folder/$name.tar.gz

mkdir -p "$folder"
trap 'rm -f "$archive.files" "$archive.new"' EXIT
if [ -e .git ] && date=$(git log -1 --format=%ct); then
  git ls-files -z > "$archive.files"
else
  date=$(stat -c %Y Makefile)
  find . \( -path ./build -o -path ./.git -o -samefile "$folder" -o -name __pycache__ -o -name '.*_cache' \) \
    -prune -o ! -type d -printf '%P\0' > "$archive.files"
fi
LC_ALL=C sort -z -o "$archive.files" "$archive.files"
tar --create --file="$archive.new" --use-compress-program='gzip -9n' --format=ustar --transform="s|^|$name/|S" \
  --mtime="@${SOURCE_DATE_EPOCH:-$date}" --owner=0 --group=0 --numeric-owner --mode=a=rX,u+w --hard-dereference \
  --null --files-from="$archive.files"
mv "$archive.new" "$archive"
echo "$archive"
