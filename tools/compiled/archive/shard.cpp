#include "tensorshard/convert/shard_impl.hpp"
