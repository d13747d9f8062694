# Without the locale this case returns before its first check, so the message cannot hide a failure.
add_test(NAME checkpoint_locale COMMAND checkpoint_test "--test-case=numbers do not depend on the locale")
set_tests_properties(checkpoint_locale PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: the locale"
                     FAIL_REGULAR_EXPRESSION "test cases: +0 ")
