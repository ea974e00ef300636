#!/bin/sh
# Fetches from the Debian archives that this system uses, and installs nothing: apt works in a folder of its own.
# usage: tools/debian_files.sh FOLDER ARCHITECTURE PACKAGE...    unpacks the packages in FOLDER
#        tools/debian_files.sh FOLDER source PACKAGE             unpacks its upstream source there
set -eu

mkdir -p "$1"
folder=$(realpath "$1") architecture=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial parts
touch status

kind="deb [arch=$architecture]"
[ "$architecture" != source ] || kind=deb-src architecture=$(dpkg --print-architecture)
# shellcheck disable=SC2016
archives() { apt-get indextargets --format '$(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u; }
[ -n "$(archives)" ] || $([ "$(id -u)" = 0 ] || echo sudo) apt-get update -qq
archives | sed "s/^/$kind /" > sources.list

apt() {
  apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/parts" \
    -o Dir::State::Lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work" \
    -o APT::Architecture="$architecture" -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none "$@"
}

# Updates change only Debian's patches, which are not unpacked.
[ "$kind" != deb-src ] || sed -i '/-security main$/d; /-updates main$/d' sources.list

apt update
if [ "$kind" = deb-src ]; then
  apt source --download-only "$1" > /dev/null
  tar -xf ./*.orig.tar.* -C "$folder" --strip-components=1
else
  apt download "$@"
  for package in ./*.deb; do dpkg-deb -x "$package" "$folder"; done
fi
