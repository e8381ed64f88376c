// Used only where cuBLAS is not installed. See cublas_v2.h.
#pragma once
#include <cublas_v2.h>

typedef struct cublasLtContext* cublasLtHandle_t;
extern "C" cublasStatus_t cublasLtCreate(...), cublasLtDestroy(...);
