/* SHA-256, which names a capture's files. A hook cannot count on a library for it. */
#ifndef KY_SHA256_H
#define KY_SHA256_H

#include "../core/abi.h"

enum { KY_SHA256_HEX = 65 };

KY_HIDDEN void ky_sha256(const void *data, size_t size, char hex[KY_SHA256_HEX]);

#endif
