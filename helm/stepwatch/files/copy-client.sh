cd "$0" && mkdir -p shell "$@" && cp -L /bin/sh shell/sh
for file in `ldd /bin/sh`; do
  case $file in */ld-*|*/ld64*) cp -L "$file" shell/ld ;; /*) cp -L "$file" shell ;; esac
done
timeout 60 stepwatch copy-client "$0"
exit 0
