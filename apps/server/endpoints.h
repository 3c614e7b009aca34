#ifndef TIDEGATE_SERVER_ENDPOINTS_H
#define TIDEGATE_SERVER_ENDPOINTS_H

#include "request.h"

#define CHECK_PREFIX "/check"
#define API_PREFIX "/v1/"

extern const endpoint check_endpoint, api_endpoint, metrics_endpoint, health_endpoint;

#endif
