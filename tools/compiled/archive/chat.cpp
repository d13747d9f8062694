#include "tensorshard/text/chat_impl.hpp"
