#pragma once

#include "run/run.h"
