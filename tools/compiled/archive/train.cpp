#include "tensorshard/train/train_impl.hpp"
