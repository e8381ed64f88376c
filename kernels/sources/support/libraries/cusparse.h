// Used only where cuSPARSE is not installed: the names that torch's headers mention.
#pragma once

typedef struct cusparseContext* cusparseHandle_t;
enum cusparseStatus_t { CUSPARSE_STATUS_SUCCESS };
