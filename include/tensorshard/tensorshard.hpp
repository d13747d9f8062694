// The core: models, collectives within a process, and generation on token ids. It needs nlohmann/json, and
// Highway or xsimd.
// Text (text/pipeline.hpp), the hub (text/hub.hpp) and MPI (comm/mpi.hpp, comm/hybrid.hpp) are included apart.
#pragma once

#include "tensorshard/generate/generate.hpp"
#include "tensorshard/models/all.hpp"
#include "tensorshard/runtime/model.hpp"
