# usage: water.sh TILES GMX
# Makes water-TILES.tpr, a cube of SPC/E water, from the force field that GROMACS comes with.
set -eu
mkdir -p "water-$1"
cd "water-$1"
cat > water.top <<END
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
SOL $((216 * $1 * $1 * $1))
END
cat > water.mdp <<END
integrator = md
dt = 0.002
nsteps = 1000
coulombtype = PME
rcoulomb = 0.9
rvdw = 0.9
tcoupl = v-rescale
tc-grps = System
tau-t = 0.1
ref-t = 300
ld-seed = 1
gen-vel = yes
gen-seed = 1
END
export GMX_MAXBACKUP=-1
# Only whole copies of the equilibrated box join up. A cut one has contacts that blow the run up.
"$2" -quiet solvate -cs spc216.gro -box 1.86206 1.86206 1.86206 -radius 0 -scale 0 -o tile.gro
"$2" -quiet genconf -f tile.gro -nbox "$1" "$1" "$1" -o water.gro
"$2" -quiet grompp -f water.mdp -c water.gro -p water.top -o "../water-$1.tpr"
