//! Dense products, by cuBLASLt.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr::from_ref;

use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cublasLtMatmulDescAttributes_t, cudaDataType};

use super::Owned;
use crate::cuda::{Address, Float, Gemm, GemmShape};

/// What cuBLAS recommends for Hopper.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;
/// cuBLASLt makes no use of a larger alignment.
const BEST_ALIGNMENT: u64 = 256;
/// `CUBLAS_OP_T`, which cudarc has only with the rest of cuBLAS.
const TRANSPOSE: i32 = 1;

pub(super) struct Blas {
    handle: Owned<sys::cublasLtHandle_t>,
    /// By shape and alignments.
    algorithms: HashMap<(GemmShape, [u32; 3]), sys::cublasLtMatmulAlgo_t>,
}

impl Blas {
    /// # Safety
    /// The library is present, and a context is current.
    pub(super) unsafe fn new() -> Result<Self, CublasError> {
        // SAFETY: `Owned` destroys the handle once.
        let handle = Owned(result::create_handle()?, |handle| _ = unsafe { result::destroy_handle(handle) });
        Ok(Self { handle, algorithms: HashMap::new() })
    }

    /// # Safety
    /// The context is current, and the matrices and a workspace of [`WORKSPACE_BYTES`] are allocated in it.
    pub(super) unsafe fn multiply(
        &mut self,
        gemm: &Gemm,
        workspace: Address,
        stream: sys::cudaStream_t,
    ) -> Result<(), CublasError> {
        let GemmShape { m, n, k, transposes_a, strides, operands, result: result_type } = gemm.shape;
        let [operands, result_type] = [operands, result_type].map(|float| match float {
            Float::F32 => cudaDataType::CUDA_R_32F,
            Float::F16 => cudaDataType::CUDA_R_16F,
            Float::Bf16 => cudaDataType::CUDA_R_16BF,
        });
        let alignments = gemm.addresses.map(|address| 1 << (address | BEST_ALIGNMENT).trailing_zeros());
        // SAFETY: each descriptor outlives its uses, and each attribute is given with its documented type and size.
        unsafe {
            let layout = |kind, (rows, columns): (usize, usize), stride: usize| {
                let layout = result::create_matrix_layout(kind, rows as u64, columns as u64, stride as i64)?;
                Ok::<_, CublasError>(Owned(layout, |layout| _ = result::destroy_matrix_layout(layout)))
            };
            let a = layout(operands, if transposes_a { (k, m) } else { (m, k) }, strides[0])?;
            let b = layout(operands, (k, n), strides[1])?;
            let c = layout(result_type, (m, n), strides[2])?;
            let product =
                result::create_matmul_desc(cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F)?;
            let product = Owned(product, |product| _ = result::destroy_matmul_desc(product));
            if transposes_a {
                let attribute = cublasLtMatmulDescAttributes_t::CUBLASLT_MATMUL_DESC_TRANSA;
                result::set_matmul_desc_attribute(product.0, attribute, untyped(&TRANSPOSE), 4)?;
            }
            let algorithm = match self.algorithms.entry((gemm.shape, alignments)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let preference = create_preference(alignments)?;
                    let best =
                        result::get_matmul_algo_heuristic(self.handle.0, product.0, a.0, b.0, c.0, c.0, preference.0);
                    place.insert(best?.algo)
                }
            };
            let [at_a, at_b, at_c] = gemm.addresses.map(|address| address as *mut c_void);
            let (handle, alpha, beta) = (self.handle.0, untyped(&gemm.alpha), untyped(&gemm.beta));
            let (spare, size) = (workspace as *mut c_void, WORKSPACE_BYTES);
            result::matmul(
                handle, product.0, alpha, beta, at_a, a.0, at_b, b.0, at_c, c.0, at_c, c.0, algorithm, spare, size,
                stream,
            )
        }
    }
}

fn create_preference([a, b, c]: [u32; 3]) -> Result<Owned<sys::cublasLtMatmulPreference_t>, CublasError> {
    // SAFETY: the workspace's size is a `uint64_t`, and a scheme or an alignment is a `uint32_t`.
    unsafe {
        let preference = Owned(result::create_matmul_pref()?, |preference| _ = result::destroy_matmul_pref(preference));
        let workspace = WORKSPACE_BYTES as u64;
        result::set_matmul_pref_attribute(
            preference.0,
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            untyped(&workspace),
            8,
        )?;
        // A split-K algorithm must not add its partial sums in a 16-bit result type.
        let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        result::set_matmul_pref_attribute(
            preference.0,
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            untyped(&scheme),
            4,
        )?;
        for (attribute, alignment) in [
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c),
        ] {
            result::set_matmul_pref_attribute(preference.0, attribute, untyped(&alignment), 4)?;
        }
        Ok(preference)
    }
}

fn untyped<T>(value: &T) -> *const c_void {
    from_ref(value).cast()
}
