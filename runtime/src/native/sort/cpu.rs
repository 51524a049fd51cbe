//! What the sort does differently on different processors.

/// Runs a closure marked `#[inline(always)]` with wider vectors than the library is compiled for, if there are any.
#[inline(always)]
pub fn with_wide_vectors<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the feature is there.
        return unsafe { with_avx2(body) };
    }
    body()
}
