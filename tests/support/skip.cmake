include_guard()

# A ctest entry for one doctest suite of `program`, which is reported as skipped if it calls `support::skip` and nothing
# fails. A suite without tests is a failure.
function(tensorshard_skippable_suite name program suite)
  add_test(NAME ${name} COMMAND ${program} --no-skip --test-suite=${suite})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()
