#!/bin/sh
# Packs the built binaries into target/package/: a small archive, a wheel of it, and a full archive with libtorch.
set -eu
version=$(target/release/trainer --version | cut -d ' ' -f 2)
machine=$(uname -m)
out=$PWD/target/package
rm -rf "$out"
name=lockstep-$version
stage=$out/stage/$name
mkdir -p "$stage"
cp -r README.md CHANGELOG.md LICENSE docs examples "$stage"
python scripts/notices.py "$stage/notices"
install target/release/trainer "$stage"
# The compiler points each binary at this checkout's environment.
patchelf --remove-rpath "$stage/trainer"
tar -czf "$out/$name-linux-$machine.tar.gz" --owner=0 --group=0 -C "$out/stage" "$name"

wheel=$out/stage/wheel
glibc=$(${OBJDUMP:-objdump} -T "$stage/trainer" | grep -o 'GLIBC_2\.[0-9]*' | cut -d . -f 2 | sort -n | tail -n 1)
install -D "$stage/trainer" "$wheel/$name.data/scripts/trainer"
install -D -m 644 LICENSE "$wheel/$name.dist-info/licenses/LICENSE"
cp -r "$stage/notices" "$wheel/$name.dist-info/licenses"
cat - README.md >"$wheel/$name.dist-info/METADATA" <<END
Metadata-Version: 2.4
Name: lockstep
Version: $version
Summary: Tells whether a change broke reinforcement learning
License-Expression: MIT
$(find "$wheel/$name.dist-info/licenses" -type f -printf 'License-File: %P\n' | sort)
Description-Content-Type: text/markdown

END
cat >"$wheel/$name.dist-info/WHEEL" <<END
Wheel-Version: 1.0
Root-Is-Purelib: false
Tag: py3-none-manylinux_2_${glibc}_$machine
END
python -m wheel pack --dest-dir "$out" "$wheel" >/dev/null

install target/release/trainer-torch "$stage"
mkdir "$stage/lib"
# MKL opens the kernels for the processor at run time, so ldd does not list them.
{
    ldd target/release/trainer-torch | awk -v root="$LIBTORCH" 'index($3, root) == 1 { print $3 }'
    ls "$LIBTORCH"/lib/libmkl_def.so.* "$LIBTORCH"/lib/libmkl_mc3.so.* "$LIBTORCH"/lib/libmkl_avx*.so.* \
        "$LIBTORCH"/lib/libmkl_vml_*.so.*
} >"$out/stage/libraries"
xargs -a "$out/stage/libraries" -d '\n' cp --dereference --target-directory "$stage/lib"
xargs -a "$out/stage/libraries" -d '\n' python scripts/notices.py "$stage/notices"
# One OpenMP runtime answers to both names, and ldd lists it once.
ln -s libomp.so "$stage/lib/libgomp.so.1"
patchelf --force-rpath --set-rpath '$ORIGIN/lib' "$stage/trainer-torch"
tar -cf "$out/$name-full-linux-$machine.tar.gz" -I 'gzip -1' --owner=0 --group=0 -C "$out/stage" "$name"
rm -r "$out/stage"
du -h "$out"/*
