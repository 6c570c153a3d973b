// Every shape is a capsule: the points within `radius` of a segment. See gpu.rs.

struct Corner {
    @builtin(position) clip: vec4<f32>,
    // Device pixels from the capsule's centre, along it and across it.
    @location(0) local: vec2<f32>,
    // Half its length, and its radius.
    @location(1) size: vec2<f32>,
    @location(2) color: vec4<f32>,
}

@vertex
fn place(
    @location(0) clip: vec2<f32>,
    @location(1) local: vec2<f32>,
    @location(2) size: vec2<f32>,
    @location(3) color: vec4<f32>,
) -> Corner {
    return Corner(vec4<f32>(clip, 0.0, 1.0), local, size, color);
}

@fragment
fn shade(corner: Corner) -> @location(0) vec4<f32> {
    let beyond_end = max(abs(corner.local.x) - corner.size.x, 0.0);
    let from_axis = length(vec2<f32>(beyond_end, corner.local.y));
    let coverage = clamp(corner.size.y + 0.5 - from_axis, 0.0, 1.0);
    return vec4<f32>(corner.color.rgb, corner.color.a * coverage);
}
