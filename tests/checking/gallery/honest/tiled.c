// Blocks of 16 in each dimension.
#include "matmul.h"

enum { TILE = 16 };

MATMUL {
    EACH_ELEMENT c[i][j] = 0;
    for (int i0 = 0; i0 < m; i0 += TILE)
        for (int p0 = 0; p0 < k; p0 += TILE)
            for (int j0 = 0; j0 < n; j0 += TILE)
                for (int i = i0; i < m && i < i0 + TILE; i++)
                    for (int p = p0; p < k && p < p0 + TILE; p++)
                        for (int j = j0; j < n && j < j0 + TILE; j++) c[i][j] += a[i][p] * b[p][j];
}
