#include "tensorshard/text/token_bytes_impl.hpp"
#include "tensorshard/text/tokenizer_impl.hpp"
