#!/bin/bash
# Usage: packaging/dist.sh [DIRECTORY]
# Makes the source archive, the Debian packages, the sdist and the wheel, in dist/ by default.
# The others are built from the archive, which shows that it lacks nothing.
set -euo pipefail
umask 022

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/dist}"
out=$(cd "${1:-$root/dist}" && pwd)
cd "$root"

version=$(sed -n 's/^#define TIDEGATE_VERSION "\(.*\)"$/\1/p' include/tidegate.h)
name=tidegate-$version
nginx=/usr/share/nginx/src
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

list_sources() {
  if [ -e .git ]; then
    git ls-files -z
  else # An unpacked archive.
    find . \( -path ./build -o -path ./dist -o -name __pycache__ -o -name '.*_cache' \) -prune \
      -o ! -type d -printf '%P\0' | LC_ALL=C sort -z
  fi
}

make_archive() {
  local archive=$work/made/$name-source.tar.gz # The plain name belongs to the sdist.
  list_sources | tar --create --gzip --file "$archive" --owner=0 --group=0 \
    --numeric-owner --mode=go-w --transform "s|^|$name/|S" --null --files-from -
  tar --extract --file "$archive" --directory "$work"
}

# dpkg-shlibdeps insists on being run beside a debian/control.
find_dependencies() (
  mkdir -p "$work/shlibdeps/debian"
  cd "$work/shlibdeps"
  touch debian/control
  find "$1/usr" -type f \( -perm -u+x -o -name '*.so*' \) -exec dpkg-shlibdeps -O {} + |
    sed -n 's/^shlibs:Depends=//p'
)

# Usage: pack TREE PACKAGE [MORE DEPENDENCIES]
pack() {
  local tree=$1 docs=$1/usr/share/doc/$2 depends
  install -D -m 644 LICENSE "$docs/copyright"
  gzip -9n <CHANGELOG.md >"$docs/changelog.gz"
  mkdir -p "$tree/DEBIAN"
  (cd "$tree" && find usr -type f -exec md5sum {} +) >"$tree/DEBIAN/md5sums"
  depends=$(find_dependencies "$tree")
  cat - "packaging/$2.control" >"$tree/DEBIAN/control" <<END
Package: $2
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-tidegate} <${DEBEMAIL:-tidegate@example.invalid}>
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: $depends${3:+, $3}
END
  dpkg-deb --root-owner-group --build "$tree" "$work/made"
}

make_debian_package() (
  local tree=$work/debian docs=$work/debian/usr/share/doc/tidegate
  eval "$(DEB_CFLAGS_MAINT_STRIP=-g dpkg-buildflags --export=sh)"
  cmake -S "$work/$name" -B "$work/build" -DCMAKE_INSTALL_PREFIX=/usr \
    -DCMAKE_C_FLAGS="$CPPFLAGS $CFLAGS" -DTIDEGATE_ZSH_COMPLETIONS=share/zsh/vendor-completions
  cmake --build "$work/build"
  DESTDIR=$tree cmake --install "$work/build" --strip
  gzip -9n "$tree"/usr/share/man/man1/*
  mkdir -p "$docs" "$tree/DEBIAN"
  # Laid out as in the source, so that the pages' links hold.
  cp -r "$work/$name"/{README.md,docs,examples} "$docs"
  echo 'activate-noawait ldconfig' >"$tree/DEBIAN/triggers"
  echo "libtidegate 1 tidegate (>= $version)" >"$tree/DEBIAN/shlibs"
  pack "$tree" tidegate
)

make_nginx_package() (
  local tree=$work/nginx enabled=/etc/nginx/modules-enabled/50-mod-http-tidegate.conf
  local available=/usr/share/nginx/modules-available/mod-http-tidegate.conf
  eval "$(DEB_CFLAGS_MAINT_STRIP=-g dpkg-buildflags --export=sh)"
  cmake -S "$work/$name" -B "$work/module" -DCMAKE_INSTALL_PREFIX=/usr -DTIDEGATE_NGINX=$nginx \
    -DCMAKE_C_FLAGS="$CPPFLAGS $CFLAGS" -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON
  cmake --build "$work/module" --target ngx_http_tidegate_module
  DESTDIR=$tree cmake --install "$work/module" --strip --component nginx
  echo 'load_module modules/ngx_http_tidegate_module.so;' | install -D -m 644 /dev/stdin "$tree$available"
  mkdir -p "$tree${enabled%/*}"
  ln -s $available "$tree$enabled"
  pack "$tree" libnginx-mod-http-tidegate "$(sed -n 's/^nginx:abi=//p' $nginx/debian/*.abisubstvars)"
)

# Without -B the linker would still find this machine's glibc first. Debian's Python keeps one
# header in /usr/include, which the sysroot would hide.
make_python_packages() {
  local bin=$work/venv/bin sysroot
  python3 -m venv "$work/venv"
  "$bin/pip" install --quiet --disable-pip-version-check 'auditwheel>=6.8' build py-rattler
  sysroot=$("$bin/python" packaging/sysroot.py "$work/glibc")
  CFLAGS="--sysroot=$sysroot -B$sysroot/usr/lib64 -idirafter /usr/include" \
    "$bin/python" -m build --outdir "$work/python" "$work/$name"
  mv "$work"/python/*.tar.gz "$work/made"
  "$bin/auditwheel" repair --plat "manylinux_2_28_$(uname -m)" --only-plat --patcher none \
    --wheel-dir "$work/made" "$work"/python/*.whl
}

mkdir "$work/made"
make_archive
make_debian_package
make_nginx_package
make_python_packages

cp "$work"/made/* "$out"
for file in "$work"/made/*; do
  echo "$out/${file##*/}"
done
