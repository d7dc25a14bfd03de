#pragma once
#include <stdlib.h>
#define TUNE(name, d)                                                                              \
    ({                                                                                             \
        static double v_;                                                                          \
        static int set_;                                                                           \
        if (!set_) {                                                                               \
            const char *s_ = getenv("T_" name);                                                    \
            v_ = s_ ? atof(s_) : (d);                                                              \
            set_ = 1;                                                                              \
        }                                                                                          \
        v_;                                                                                        \
    })
