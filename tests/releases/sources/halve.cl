kernel void halve(global const float *x, global float *y, int shift, local float *scratch) {
    size_t i = get_global_id(0);
    scratch[get_local_id(0)] = x[i] / 2;
    y[i] = scratch[get_local_id(0)] + shift;
}

kernel void look_up(read_only image2d_t image, sampler_t sampler, global float4 *y) {
    int i = get_global_id(0);
    y[i] = read_imagef(image, sampler, (int2)(i, 1));
}
