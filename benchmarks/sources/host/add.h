#ifdef __cplusplus
extern "C"
#endif
    void add(const float *a, const float *b, float *out, int n);
