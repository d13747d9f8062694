#include "tensorshard/text/chat_template_impl.hpp"
