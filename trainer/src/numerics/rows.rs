//! Moving rows of numbers, which are often only one to four wide.

/// A copy of a known length needs no call, which would cost more than so few numbers do.
#[inline(always)]
pub fn copy(to: &mut [f32], from: &[f32]) {
    match from.len() {
        1 => to.copy_from_slice(&from[..1]),
        2 => to.copy_from_slice(&from[..2]),
        3 => to.copy_from_slice(&from[..3]),
        4 => to.copy_from_slice(&from[..4]),
        _ => to.copy_from_slice(from),
    }
}

/// Makes `to` the rows of `from` at `places`.
pub fn gather(to: &mut Vec<f32>, from: &[f32], width: usize, places: &[u32]) {
    to.resize(places.len() * width, 0.0);
    match width {
        0 => {}
        1 => to.iter_mut().zip(places).for_each(|(to, &place)| *to = from[place as usize]),
        _ => (to.chunks_exact_mut(width).zip(places))
            .for_each(|(to, &place)| copy(to, &from[place as usize * width..][..width])),
    }
}
