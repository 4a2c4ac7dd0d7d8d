package shardflight;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.lucene.store.ByteBuffersDirectory;
import org.apache.lucene.store.FilterDirectory;
import org.apache.lucene.store.IOContext;
import org.apache.lucene.store.IndexInput;
import org.apache.lucene.store.IndexOutput;
import org.apache.lucene.store.MMapDirectory;
import org.apache.lucene.store.NoLockFactory;
import org.apache.lucene.util.IOSupplier;

/** One shard of a snapshot, under Lucene's own file names. Each file is held inline, mapped or fetched. */
public final class SnapshotDirectory extends FilterDirectory {
    /** Gives the extents of one file, or null where that fails. */
    @FunctionalInterface
    public interface Fetcher {
        byte[] extent(int number);
    }

    private interface Opener {
        IndexInput open(IOContext context) throws IOException;
    }

    private record Entry(long length, Opener opener, IOSupplier<CheckedFile> checked) {}

    private final Map<String, Entry> entries = new TreeMap<>();
    private MMapDirectory blobs;

    public SnapshotDirectory() {
        super(new ByteBuffersDirectory());
    }

    public void addInline(String name, byte[] content) throws IOException {
        try (IndexOutput output = in.createOutput(name, IOContext.DEFAULT)) {
            output.writeBytes(content, content.length);
        }
        entries.put(name, new Entry(content.length, context -> in.openInput(name, context), () -> null));
    }

    /** All mapped files lie in one folder. */
    public void addMapped(String name, String label, String blob) throws IOException {
        Path path = Path.of(blob);
        long length = Files.size(path); // first, as MMapDirectory would create a missing folder
        blobs = blobs == null ? new MMapDirectory(path.getParent(), NoLockFactory.INSTANCE) : blobs;
        entries.put(name, new Entry(
                length, context -> blobs.openInput(path.getFileName().toString(), context), () -> new CheckedFile(label, path)));
    }

    public void addFetched(String name, String label, long serial, long[] bounds, Fetcher fetcher, boolean verified) {
        FetchedInput.Source source = new FetchedInput.Source(serial, bounds, fetcher);
        entries.put(name, new Entry(
                source.length(),
                context -> new FetchedInput(label, source, 0, source.length()),
                () -> verified ? new CheckedFile(label, serial) : null));
    }

    /** Opens the commit whose segments_N has this name. */
    public ShardCommit open(String commitFile) throws IOException {
        VerifyingDirectory verifying = new VerifyingDirectory(this) {
            @Override
            CheckedFile checked(String name) throws IOException {
                return entry(name).checked.get();
            }
        };
        return new ShardCommit(verifying, Lucene.readCommit(verifying, commitFile), List.of());
    }

    @Override
    public String[] listAll() {
        return entries.keySet().toArray(String[]::new);
    }

    @Override
    public long fileLength(String name) throws IOException {
        return entry(name).length;
    }

    @Override
    public IndexInput openInput(String name, IOContext context) throws IOException {
        return entry(name).opener.open(context);
    }

    private Entry entry(String name) throws NoSuchFileException {
        if (!entries.containsKey(name)) {
            throw new NoSuchFileException(name);
        }
        return entries.get(name);
    }
}
