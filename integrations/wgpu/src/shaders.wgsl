const SIDE = 64u;

struct Matrices {
    x: array<f32, SIDE * SIDE>,
    y: array<f32, SIDE * SIDE>,
    trace: f32,
}

@group(0) @binding(0) var<storage, read_write> matrices: Matrices;

@compute @workgroup_size(SIDE)
fn fill(@builtin(global_invocation_id) id: vec3u) {
    matrices.x[id.x] = f32(id.x % 7);
}

@compute @workgroup_size(1)
fn trace() {
    var sum = 0.0;
    for (var row = 0u; row < SIDE; row++) {
        sum += matrices.y[row * SIDE + row];
    }
    matrices.trace = sum;
}
