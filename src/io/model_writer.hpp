// Writing a model of any size in little memory: every tensor is a mapped file, whose pages are dropped after use.
#pragma once

#include <list>

#include "io/output_file.hpp"
#include "ttfuse/model_files.hpp"

namespace ttfuse {

/// Takes the pages of a mapped file out of this process. They are read again if they are used again.
void drop_pages(std::span<const std::byte> mapped);
/// The same for all of a file, since touching one tensor maps some of its neighbours too.
void drop_pages(const TensorFile& mapped);

/// A changed copy of a model. Nothing of it is visible before commit().
class ModelWriter {
 public:
  /// Throws at once if `output` cannot be written, or would replace the input or a folder that is not empty.
  ModelWriter(const ModelFiles& input, const std::filesystem::path& output);

  /// The same tensors, mapped from a file with no name on the output's disk.
  [[nodiscard]] Tensors spill(const Tensors& tensors) const;

  /// `shards` stand for the input's, and have only mapped tensors. A folder also gets the input folder's other files,
  /// except further copies of the weights. Returns the names of what it does not get.
  std::vector<std::string> commit(const std::vector<TensorFile>& shards);

 private:
  /// A file of the output folder.
  OutputFile& add_file(const std::string& name);
  std::vector<std::string> copy_companions();
  void assemble_folder();
  [[nodiscard]] std::filesystem::path draft_path(std::string_view part) const;

  const ModelFiles& input_;
  std::filesystem::path output_;
  bool writes_folder_;
  std::string draft_name_;
  std::list<OutputFile> files_;
  std::vector<std::string> names_;  ///< Of files_, in a folder.
};

}  // namespace ttfuse
