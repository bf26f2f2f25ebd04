#!/bin/sh
# Vitest has its type checker write among the installed packages, which are read-only. The last option wins.
exec "$SELFCORRECT_TYPE_CHECKER" "$@" --tsBuildInfoFile "${TMPDIR:-/tmp}/vitest.tsbuildinfo"
