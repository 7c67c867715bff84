RWStructuredBuffer<uint> x;

[shader("compute")]
[numthreads(256, 1, 1)]
void main(uint3 id: SV_DispatchThreadID) {
    x[id.x] += 1;
}
