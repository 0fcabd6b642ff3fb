#include "hooks.h"

knok_hooks_t knok_hooks;
