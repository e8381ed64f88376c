// Used only where cuSOLVER is not installed: the names that torch's headers mention.
#pragma once

enum cusolverStatus_t { CUSOLVER_STATUS_SUCCESS };
