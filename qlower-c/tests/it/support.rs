use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use qlower::qformats::{ArrayFile, Limits};
use qlower::{DType, Port, Tensor};
use qlower_c::qlower_status::QLOWER_OK;
use qlower_c::*;

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.to_str().unwrap()).unwrap()
}

pub fn text(pointer: *const c_char) -> String {
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap().into()
}

#[track_caller]
pub fn ok(status: qlower_status) {
    assert_eq!(status, QLOWER_OK, "{}", text(qlower_last_error()));
}

#[track_caller]
pub fn fails(status: qlower_status, expected: qlower_status, part: &str) {
    let message = text(qlower_last_error());
    assert_eq!(status, expected, "{message}");
    assert!(message.contains(part), "{message}");
}

pub struct Handle(pub *mut qlower_model);

unsafe impl Sync for Handle {}

impl Handle {
    pub fn load(path: &Path) -> Self {
        Self::with(path, null())
    }

    pub fn with(path: &Path, options: *const qlower_options) -> Self {
        let mut model = null_mut();
        ok(unsafe { qlower_load(c_path(path).as_ptr(), options, &mut model) });
        Self(model)
    }

    pub fn demo() -> Self {
        Self::load(&project("demo/fashion.qmodel"))
    }

    pub fn info(&self) -> &qlower_info {
        unsafe { &*qlower_model_info(self.0) }
    }

    pub fn call(&self, inputs: &[qlower_tensor], outputs: &mut [qlower_tensor]) -> qlower_status {
        unsafe {
            qlower_run(
                self.0,
                inputs.as_ptr(),
                inputs.len(),
                outputs.as_mut_ptr(),
                outputs.len(),
            )
        }
    }

    pub fn run(&self, inputs: &[Tensor]) -> Vec<Content> {
        let mut outputs = vec![qlower_tensor::default(); self.info().output_count];
        ok(self.call(&Vec::from_iter(inputs.iter().map(lend)), &mut outputs));
        outputs.iter().map(take).collect()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { qlower_model_free(self.0) }
    }
}

pub fn lend(tensor: &Tensor) -> qlower_tensor {
    let dtype = match tensor.dtype() {
        DType::F32 => QLOWER_F32,
        DType::I8 => QLOWER_I8,
        DType::U8 => QLOWER_U8,
        DType::I32 => QLOWER_I32,
        DType::I64 => QLOWER_I64,
        DType::Bool => QLOWER_BOOL,
    };
    let mut lent = qlower_tensor {
        dtype,
        rank: tensor.shape().len(),
        data: tensor.bytes().as_ptr().cast_mut().cast(),
        size: tensor.bytes().len(),
        ..Default::default()
    };
    lent.shape[..lent.rank].copy_from_slice(tensor.shape());
    lent
}

pub fn buffer<T>(memory: &mut [T]) -> qlower_tensor {
    qlower_tensor {
        data: memory.as_mut_ptr().cast(),
        capacity: size_of_val(memory),
        ..Default::default()
    }
}

pub type Content = (qlower_dtype, Vec<usize>, Vec<u8>);

pub fn read(tensor: &qlower_tensor) -> Content {
    let bytes = unsafe { std::slice::from_raw_parts(tensor.data.cast(), tensor.size) };
    (
        tensor.dtype,
        tensor.shape[..tensor.rank].into(),
        bytes.into(),
    )
}

/// Also frees it.
pub fn take(tensor: &qlower_tensor) -> Content {
    let content = read(tensor);
    unsafe { qlower_free(tensor.data) };
    content
}

pub fn contents(tensors: &[Tensor]) -> Vec<Content> {
    tensors.iter().map(|tensor| read(&lend(tensor))).collect()
}

pub fn arrays(path: &Path, ports: &[Port]) -> Vec<Tensor> {
    let mut file = ArrayFile::open(path, &Limits::default()).unwrap();
    let read = |port: &Port| {
        let mut names = file.arrays().iter().map(|array| array.name.as_ref());
        let index = names.position(|name| name == Some(&port.name));
        file.read(index.unwrap()).unwrap()
    };
    ports.iter().map(read).collect()
}

pub fn images(count: usize) -> Tensor {
    let pixels = (0..count * 784).map(|at| (at * 37 % 101) as f32 / 100.0);
    Tensor::new([count, 1, 28, 28], pixels.collect()).unwrap()
}
