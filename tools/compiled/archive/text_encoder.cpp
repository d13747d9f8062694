#include "tensorshard/text/text_encoder_impl.hpp"
