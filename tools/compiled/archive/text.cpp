#include "tensorshard/text/tokenizer_impl.hpp"
