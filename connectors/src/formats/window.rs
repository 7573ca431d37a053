//! Looks at 16 bytes at once.

use wide::u8x16;

pub(super) const WIDTH: usize = 16;

/// Consecutive bytes. Each question about them is answered with one bit per byte, lowest first.
#[derive(Clone, Copy)]
pub(super) struct Window(u8x16);

impl Window {
    /// The bytes from `start` on, unless too few are left.
    #[inline(always)]
    pub fn at(bytes: &[u8], start: usize) -> Option<Self> {
        Some(Self(u8x16::from_array(*bytes.get(start..)?.first_chunk()?)))
    }

    /// The bytes from `start` on, then zeros.
    pub fn padded(bytes: &[u8], start: usize) -> Self {
        Self(u8x16::from_array(std::array::from_fn(|index| *bytes.get(start + index).unwrap_or(&0))))
    }

    #[inline(always)]
    pub fn same_as(self, other: Self) -> u32 {
        self.0.simd_eq(other.0).to_bitmask()
    }

    /// The bytes that are `other`, a double quote or a control character.
    #[inline(always)]
    pub fn special(self, other: u8) -> u32 {
        // Flipping this bit swaps the quote with the space, which puts it right after the controls.
        let flipped = self.0 ^ u8x16::splat(b'"' ^ b' ');
        (flipped.min(u8x16::splat(b' ')).simd_eq(flipped) | self.0.simd_eq(u8x16::splat(other))).to_bitmask()
    }

    #[inline(always)]
    pub fn equal_to(self, byte: u8) -> u32 {
        self.0.simd_eq(u8x16::splat(byte)).to_bitmask()
    }

    /// The bytes that are a bracket, a brace, a backslash or a line end.
    #[inline(always)]
    pub fn structural(self) -> u32 {
        let braced = Self(self.0 | u8x16::splat(b'{' ^ b'['));
        braced.equal_to(b'{') | braced.equal_to(b'}') | self.equal_to(b'\\') | self.equal_to(b'\n')
    }

    #[inline(always)]
    pub fn digits(self) -> u32 {
        let value = self.0 - u8x16::splat(b'0');
        value.min(u8x16::splat(9)).simd_eq(value).to_bitmask()
    }
}

/// What `test` says of the window at `start`, or of what is left of it.
#[inline(always)]
pub(super) fn look(bytes: &[u8], start: usize, test: impl Fn(Window) -> u32) -> Option<u32> {
    Window::at(bytes, start).map(&test).or_else(|| {
        let last = bytes.len().checked_sub(WIDTH)?;
        test(Window::at(bytes, last)?).checked_shr((start - last) as u32)
    })
}

/// The place of the first backslash, double quote or control character from `start` on.
#[inline(always)]
pub(super) fn find_special(bytes: &[u8], start: usize) -> Option<usize> {
    let special = |window: Window| window.special(b'\\');
    let mut start = match look(bytes, start, special)? {
        0 => start + WIDTH,
        found => return Some(start + found.trailing_zeros() as usize),
    };
    // Long text is looked at far at a time, since the end of a loop over it is a mispredicted branch.
    while let Some(ahead) = bytes.get(start..start + 4 * WIDTH) {
        let part = |at| Window::at(ahead, at).map_or(0, |window| u64::from(special(window)) << at);
        match part(0) | part(WIDTH) | part(2 * WIDTH) | part(3 * WIDTH) {
            0 => start += 4 * WIDTH,
            found => return Some(start + found.trailing_zeros() as usize),
        }
    }
    loop {
        match look(bytes, start, special)? {
            0 => start += WIDTH,
            found => return Some(start + found.trailing_zeros() as usize),
        }
    }
}

/// The places of each `other`, double quote and control character, in order, until near the end.
pub(super) struct Specials<'a> {
    bytes: &'a [u8],
    other: u8,
    /// Where the bytes of `found` end.
    end: usize,
    found: u128,
}

impl<'a> Specials<'a> {
    const SIGHT: usize = 8 * WIDTH;

    #[inline(always)]
    pub fn new(bytes: &'a [u8], start: usize, other: u8) -> Self {
        Self { bytes, other, end: start, found: 0 }
    }
}

impl Iterator for Specials<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            let (windows, _) = self.bytes.get(self.end..self.end + Self::SIGHT)?.as_chunks::<WIDTH>();
            for (index, window) in windows.iter().enumerate() {
                self.found |=
                    u128::from(Window(u8x16::from_array(*window)).special(self.other)) << (index * WIDTH);
            }
            self.end += Self::SIGHT;
        }
        let place = self.end - Self::SIGHT + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(place)
    }
}
