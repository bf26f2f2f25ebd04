#!/bin/sh
# Runs Vitest's type checker with its build info moved out of the read-only node_modules. The last option wins.
exec "$SELFCORRECT_TYPE_CHECKER" "$@" --tsBuildInfoFile "${TMPDIR:-/tmp}/vitest.tsbuildinfo"
