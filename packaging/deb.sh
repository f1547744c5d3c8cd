#!/bin/sh
# Builds a Debian package and prints its path: deb.sh [BINARY [FOLDER]]
# By default it builds the release binary and writes to target/debian. It needs dpkg-dev.
set -eu
umask 022
root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
binary=${1:-$target/release/shmfault}
folder=${2:-$target/debian}
[ $# -gt 0 ] || cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/shmfault

# Writes what a command prints to a path in the package.
put() {
    path=$tree/$1
    shift
    mkdir -p "$(dirname "$path")"
    "$@" >"$path"
}

copyright() {
    echo "shmfault is under either of the two licences below, at your option."
    cat "$root/LICENSE-MIT" "$root/LICENSE-APACHE"
    printf '\nThe binary also holds these crates, under their own licences:\n\n'
    cargo tree --locked --manifest-path "$root/Cargo.toml" --edges normal,no-proc-macro \
        --prefix none --no-dedupe --format '{p}: {l}' >"$work/crates"
    grep -v '^shmfault' "$work/crates" | sort -u
}

install -D -m 755 "$binary" "$tree/usr/bin/shmfault"
shmfault=$tree/usr/bin/shmfault
put usr/share/man/man1/shmfault.1 "$shmfault" man
gzip -9n "$tree/usr/share/man/man1/shmfault.1"
put usr/share/bash-completion/completions/shmfault "$shmfault" completions bash
put usr/share/zsh/vendor-completions/_shmfault "$shmfault" completions zsh
put usr/share/fish/vendor_completions.d/shmfault.fish "$shmfault" completions fish
put usr/share/doc/shmfault/copyright copyright
cp -R --no-preserve=mode "$root"/docs "$root"/scenarios "$tree/usr/share/doc/shmfault"

# dpkg-shlibdeps insists on a source package around it.
mkdir "$tree/DEBIAN"
echo 'Source: shmfault' >"$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$shmfault")
version=$("$shmfault" --version)
version=${version#shmfault }
architecture=$(dpkg --print-architecture)
cat >"$tree/DEBIAN/control" <<END
Package: shmfault
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The shmfault authors}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Section: devel
Priority: optional
Description: inject shared-memory and CPU-accounting faults
 shmfault runs a program on a machine that seems to misbehave: false attach
 counts, stale files, name collisions, a full /dev/shm, missing CPU times.
 Scenario files say what must happen, and shmfault judges whether it did.
END

mkdir -p "$folder"
package=$folder/shmfault_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$tree" "$package" >&2
echo "$package"
