#!/usr/bin/env bash
# Runs a statically linked program on an emulated x86 CPU, with its output and status. QEMU has no AVX-512; Bochs has.
# Usage: bochs.sh CPU_MODEL PROGRAM [ARGUMENT...]. It boots Debian's kernel, and the guest sees tests/data and docs.
set -euo pipefail
model=$1 program=$2
shift 2
root=$(cd "$(dirname "$0")/../.." && pwd)

guest=$root/build/bochs
if [[ ! -f $guest/vmlinuz ]]; then
  mkdir -p "$guest"
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2 }')
  (cd "$guest" && apt-get download -qq "$kernel" busybox-static 2>/dev/null)
  for package in "$guest"/*.deb; do dpkg-deb -x "$package" "$guest/files"; done
  cp "$guest"/files/boot/vmlinuz-* "$guest/vmlinuz"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{disc,ram/{proc,sys,dev,tmp,var/tmp}} "$work/ram$root/tests"
cp -r "$root/tests/data" "$work/ram$root/tests/"
cp -r "$root/docs" "$work/ram$root/"
cp "$program" "$work/ram/program"
cp "$(find "$guest/files" -name busybox -type f -executable | head -1)" "$work/ram/busybox"
cat >"$work/ram/init" <<INIT
#!/busybox sh
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs dev /dev
/program ${*@Q}
echo "guest status \$?"
/busybox sleep 1
/busybox poweroff -f
INIT
chmod +x "$work/ram/init"
(cd "$work/ram" && find . | cpio --quiet -o -H newc >"$work/disc/initrd")

cp "$guest/vmlinuz" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/disc/"
# Bochs 2.7 reports a wrong size for the compact XSAVE area, and Linux would then turn AVX off.
echo "default vmlinuz initrd=initrd console=ttyS0,115200 quiet panic=-1 mitigations=off cryptomgr.notests" \
  "clearcpuid=xsaves,xsavec,fsrm,pku" >"$work/disc/isolinux.cfg"
genisoimage -quiet -o "$work/disc.iso" -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table "$work/disc"

cat >"$work/bochsrc" <<BOCHSRC
cpu: model=$model, ips=200000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=$work/disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=$work/serial
display_library: term
sound: driver=dummy
log: /dev/null
panic: action=fatal
BOCHSRC
echo continue >"$work/debugger"
TERM=vt100 bochs -q -f "$work/bochsrc" -rc "$work/debugger" </dev/null >"$work/screen" 2>&1 || true
cat "$work/serial" || cat "$work/screen"
grep -q '^guest status 0' "$work/serial"
