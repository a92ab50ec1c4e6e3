#!/bin/bash
# Run a program on three hosts, which are network namespaces that only TCP joins.
# Usage: unshare --net --mount namespaces.sh PROGRAM [ARG...]. Prints each host's bytes received.
set -euo pipefail
if [ "$1" = --on ]; then # what the launcher takes for rsh
  shift
  while [[ $1 = -* ]]; do shift; done
  host=$1
  shift
  exec ip netns exec "$host" unshare --uts --ipc \
    sh -c "mount -t tmpfs none /dev/shm; hostname node${host##*.}; $*"
fi

mount -t tmpfs none /run
ip link set lo up
ip link add hub type bridge
ip addr add 10.77.0.1/24 dev hub
ip link set hub up
hosts=(10.77.0.2 10.77.0.3 10.77.0.4)
for host in "${hosts[@]}"; do
  ip netns add "$host"
  ip link add "port${host##*.}" type veth peer name eth0 netns "$host"
  ip link set "port${host##*.}" master hub up
  ip -n "$host" addr add "$host/24" dev eth0
  ip -n "$host" link set eth0 up
  ip -n "$host" link set lo up
done
printf '#!/bin/sh\nexec bash "%s" --on "$@"\n' "$(realpath "$0")" >/run/rsh
chmod +x /run/rsh

listed=$(IFS=,; echo "${hosts[*]}")
if mpirun --version | grep -q "Open MPI"; then
  how=(--prtemca plm_ssh_agent /run/rsh --prtemca plm_ssh_no_tree_spawn 1 --bind-to none
    --host "$listed" --mca pml ob1 --mca btl tcp,self -x PYTHONPATH)
else
  how=(-launcher rsh -launcher-exec /run/rsh -iface hub -hosts "$listed"
    -genv FI_PROVIDER tcp -genv UCX_TLS tcp,self -genv MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE eth0)
fi
timeout 150 mpirun "${how[@]}" -n 3 "$@"
for host in "${hosts[@]}"; do
  ip netns exec "$host" cat /sys/class/net/eth0/statistics/rx_bytes
done
