/* What nginx looks for in a dynamic module. With --add-dynamic-module, its build writes this. */
#include "module.h"

TIDEGATE_API ngx_module_t *ngx_modules[] = {&ngx_http_tidegate_module, NULL};
TIDEGATE_API char *ngx_module_names[] = {"ngx_http_tidegate_module", NULL};
