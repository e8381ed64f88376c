// Used only where cuSOLVER is not installed. See cusolver_common.h.
#pragma once
#include <cusolver_common.h>

typedef struct cusolverDnContext* cusolverDnHandle_t;
