#!/bin/bash
# Looks for an instruction that ptxas 13.0 to 13.3 emits and no card can run (see per_lane in primitives.cuh). Whether it
# appears depends on the architecture, so running the tests on one card says nothing about the others.
#
# Usage: tools/check_machine_code.sh PROGRAM     with cuobjdump and nvdisasm on the PATH
set -euo pipefail

# An asynchronous copy's descriptor is a pair of uniform registers, so it must begin at an even one.
cuobjdump --dump-sass "$1" | awk '
    /arch = /   { architecture = $3 }
    /Function/  { kernel = $3 }
    /LDGSTS/    { ++copies }
    /LDGSTS.*desc\[UR[0-9]*[13579]\]/ { faulty[architecture " " kernel] }
    END {
        for (where in faulty) { print "an illegal copy in " where; failed = 1 }
        print copies + 0 " asynchronous copies checked"
        exit failed || !copies
    }'
