# Copies the object INPUT to OUTPUT with kerf_* as its only global symbols. Run with -P, and with NM and OBJCOPY set.

# GCC makes the statics of inline functions "unique", and objcopy will not make such a symbol local. This gives
# `option` for each of them in `object`, with \\1 for its name.
function(for_unique_symbols object option result)
  execute_process(COMMAND ${NM} --extern-only --defined-only --portability ${object} OUTPUT_VARIABLE listing
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^ \n]+ u " options "${listing}")
  list(TRANSFORM options REPLACE "^(.+) u $" "${option}")
  set(${result} ${options} PARENT_SCOPE)
endfunction()

for_unique_symbols(${INPUT} "--weaken-symbol=\\1" weaken)
execute_process(COMMAND ${OBJCOPY} ${weaken} ${INPUT} ${OUTPUT}.weak COMMAND_ERROR_IS_FATAL ANY)

# An objcopy too old to weaken them gives them a prefix instead, which also keeps them apart from a host's.
for_unique_symbols(${OUTPUT}.weak "--redefine-sym=\\1=kerf_private\\1" rename)
execute_process(COMMAND ${OBJCOPY} --wildcard --keep-global-symbol=kerf_* ${rename} ${OUTPUT}.weak ${OUTPUT}
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${OUTPUT}.weak)
