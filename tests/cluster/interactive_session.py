"""Types commands at the prompt of `srun --pty bash`, in a folder that holds 0.npy."""

import os
import pty
import sys

KMEANS = f"{sys.executable} -m hpcluster kmeans 0.npy -k 3 --json --quiet --overwrite"
TYPED = [
    f"timeout 60 {KMEANS} >plain.json",
    "export SLURM_OVERLAP=1",  # or MPICH's mpirun waits for the shell's cores
    f"timeout 60 mpirun -n 1 {KMEANS} >one.json </dev/null",
    f"timeout 60 mpirun -n 2 {KMEANS} >two.json </dev/null",
    f"timeout 60 srun -n 2 bash -c 'timeout 60 {KMEANS}; true' >step.json </dev/null",
]

# Open MPI would take this SLURM's node for another host, since it has another name.
os.environ |= {"PRTE_MCA_ras": "^slurm", "PRTE_MCA_plm": "^slurm"}
process, terminal = pty.fork()
if not process:
    plugin = os.environ.get("SLURM_MPI_TYPE", "pmi2")
    os.execlp("srun", "srun", f"--mpi={plugin}", "-N", "1", "-n", "2", "--pty", "bash", "--norc")
shown, is_typed = b"", False
try:
    while output := os.read(terminal, 4096):
        shown += output
        if not is_typed and b"bash-" in shown:  # the prompt
            is_typed = os.write(terminal, (" && ".join(TYPED) + "; exit\n").encode())
except OSError:  # how Linux says that the terminal has closed
    pass
print(shown.decode(errors="replace"))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
