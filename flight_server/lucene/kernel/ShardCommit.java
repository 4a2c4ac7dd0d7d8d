package shardflight;

import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.apache.lucene.index.CodecReader;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.DocValuesType;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.FilterCodecReader;
import org.apache.lucene.index.FilterLeafReader;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.LeafReaderContext;
import org.apache.lucene.index.NumericDocValues;
import org.apache.lucene.index.ReaderUtil;
import org.apache.lucene.index.SegmentInfos;
import org.apache.lucene.index.SegmentReader;
import org.apache.lucene.index.SoftDeletesDirectoryReaderWrapper;
import org.apache.lucene.index.SortedNumericDocValues;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.index.StandardDirectoryReader;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.util.Bits;
import org.apache.lucene.util.FixedBitSet;
import org.apache.lucene.util.IOUtils;

/** One commit of a shard, opened read-only from any directory. */
public class ShardCommit {
    static final String SEQ_NO = "_seq_no";
    /** Bytes on disk, with its index. */
    private static final int SMALL_DOCUMENT = 2048;
    private static final int END = DocIdSetIterator.NO_MORE_DOCS;

    final DirectoryReader reader;
    final VerifyingDirectory directory;
    final SegmentInfos commit;
    final Map<List<Object>, ShardQuery> idleQueries = new ConcurrentHashMap<>();
    private final FixedBitSet[] rows;
    private final boolean[] smallDocuments;

    /** `shared` are open segments that need not be opened again. */
    ShardCommit(VerifyingDirectory directory, SegmentInfos commit, List<LeafReader> shared) throws IOException {
        this.directory = directory;
        this.commit = commit;
        DirectoryReader opened = VerifyingDirectory.opening(() -> open(directory, commit, shared));
        try {
            // Without the wrapper, old versions and tombstones look live.
            reader = new SoftDeletesDirectoryReaderWrapper(opened, "__soft_deletes");
        } catch (IOException | RuntimeException | Error failure) {
            IOUtils.closeWhileHandlingException(opened);
            throw failure;
        }
        rows = new FixedBitSet[reader.leaves().size()];
        smallDocuments = new boolean[rows.length];
        // Asked now: nothing later may look at the folder, from which the node deletes merged segments.
        for (int segment = 0; segment < rows.length; segment++) {
            smallDocuments[segment] = hasSmallDocuments(leaf(segment));
        }
    }

    /** By reflection, since Lucene adds optional parameters in minor versions: a sorter, then an executor. */
    private static DirectoryReader open(VerifyingDirectory directory, SegmentInfos commit, List<LeafReader> shared) throws IOException {
        Method open = Stream.of(StandardDirectoryReader.class.getMethods())
                .filter(each -> each.getName().equals("open") && List.of(each.getParameterTypes()).contains(SegmentInfos.class))
                .findAny().orElseThrow();
        try {
            return (DirectoryReader) open.invoke(null, Arrays.copyOf(new Object[] {directory, commit, shared}, open.getParameterCount()));
        } catch (ReflectiveOperationException failure) {
            throw IOUtils.rethrowAlways(failure.getCause() == null ? failure : failure.getCause());
        }
    }

    private static boolean hasSmallDocuments(LeafReader leaf) throws IOException {
        try {
            return segmentOf(leaf).getSegmentInfo().sizeInBytes() < (long) SMALL_DOCUMENT * leaf.maxDoc();
        } catch (NoSuchFileException mergedAlready) {
            return false;
        }
    }

    /** Leaves the directory open: it holds nothing, and a later commit may share segments that refer to it. */
    public void close() throws IOException {
        reader.close();
    }

    public String damagedFile() {
        return directory.damagedFile();
    }

    public String commitId() {
        return Base64.getEncoder().encodeToString(commit.getId());
    }

    public long generation() {
        return commit.getGeneration();
    }

    public String userData(String key) {
        return commit.getUserData().getOrDefault(key, "");
    }

    public int segmentCount() {
        return rows.length;
    }

    /** Returns the segment's name and id, with a space between. */
    public String segmentName(int segment) {
        return segmentOf(leaf(segment)).getSegmentName() + " " + segmentId(leaf(segment));
    }

    /** `model` is null unless the index's documents may have to be rebuilt. */
    public String idOf(int doc, Engine.Model model) throws IOException {
        LeafReaderContext context = reader.leaves().get(ReaderUtil.subIndex(doc, reader.leaves()));
        int own = doc - context.docBase;
        Engine.Derived<String> derived = model == null ? null : model.deriver().ids(context.reader(), new int[] {own});
        return derived != null
                ? derived.of(own) : Engine.INSTALLED.decodeId(StoredReader.storedId(segmentOf(context.reader()).getFieldsReader(), own).bytes);
    }

    public long[] rowWords(int segment) throws IOException {
        return rows(segment).getBits();
    }

    /** Whether the field's terms are few enough to be kept decompressed. */
    public boolean hasSmallDictionary(int segment, String field) throws IOException {
        DocValuesType type = docValuesType(leaf(segment), field);
        return type == DocValuesType.NONE
                || type == DocValuesType.SORTED_SET && Dictionary.fits(leaf(segment).getSortedSetDocValues(field));
    }

    /** Whether the field has so many terms that its values are better kept row by row. */
    public boolean hasManyTerms(int segment, String field) throws IOException {
        SortedSetDocValues terms = DocValues.getSortedSet(leaf(segment), field);
        return terms.getValueCount() > Math.max(Dictionary.FEW_TERMS, leaf(segment).maxDoc() / 2) || !Dictionary.fits(terms);
    }

    /**
     * Those of the keywords that are had more cheaply from _source. Where that is read anyway, they are all with more
     * than a few terms. Otherwise it takes a dictionary too large to keep, whose every term costs a block of 64.
     */
    public String[] cheaperFromSource(int segment, String[] fields, boolean sourceIsRead) throws IOException {
        LeafReader leaf = leaf(segment);
        boolean worthReading = sourceIsRead;
        List<String> found = new ArrayList<>();
        for (String field : fields) {
            SortedSetDocValues terms = DocValues.getSortedSet(leaf, field);
            if (terms.getValueCount() > Dictionary.FEW_TERMS) {
                found.add(field);
                worthReading = worthReading || (smallDocuments[segment] && !Dictionary.fits(terms));
            }
        }
        return worthReading ? found.toArray(String[]::new) : new String[0];
    }

    /**
     * Those of the fields whose synthetic _source would be made of their doc values alone. Elasticsearch keeps what
     * those lack in _ignored_source, or below the field: values that it ignored, and the order of arrays.
     */
    public String[] rebuiltFromDocValues(int segment, String[] fields) {
        Set<String> keptApart = new HashSet<>();
        for (FieldInfo each : leaf(segment).getFieldInfos()) {
            if (each.name.equals("_source") || each.name.startsWith("_ignored_source")) {
                return new String[0];
            }
            keptApart.add(each.name.substring(0, Math.max(0, each.name.lastIndexOf(each.name.endsWith(".offsets") ? "." : "._"))));
        }
        return Stream.of(fields).filter(field -> !keptApart.contains(field)).toArray(String[]::new);
    }

    public long rowCount() throws IOException {
        long count = 0;
        for (int segment = 0; segment < rows.length; segment++) {
            count += rows(segment).cardinality();
        }
        return count;
    }

    static SegmentReader segmentOf(LeafReader leaf) {
        LeafReader inner = FilterLeafReader.unwrap(leaf);
        return (SegmentReader) FilterCodecReader.unwrap((CodecReader) inner);
    }

    static String segmentId(LeafReader leaf) {
        return HexFormat.of().formatHex(segmentOf(leaf).getSegmentInfo().info.getId());
    }

    Set<String> segmentIds() {
        Set<String> ids = new HashSet<>();
        reader.leaves().forEach(context -> ids.add(segmentId(context.reader())));
        return ids;
    }

    LeafReader leaf(int segment) {
        return reader.leaves().get(segment).reader();
    }

    /** How many document numbers of the whole shard come before the segment's. */
    public int docBase(int segment) {
        return reader.leaves().get(segment).docBase;
    }

    /** The segment's live root documents. */
    synchronized FixedBitSet rows(int segment) throws IOException {
        if (rows[segment] == null) {
            LeafReader leaf = leaf(segment);
            Bits live = leaf.getLiveDocs();
            FixedBitSet found;
            if (live == null) {
                found = new FixedBitSet(leaf.maxDoc());
                found.set(0, leaf.maxDoc());
            } else {
                found = FixedBitSet.copyOf(live);
            }
            // Nested children have no primary term. Old indexes mark them in _type.
            if (leaf.getFieldInfos().fieldInfo("_nested_path") != null
                    || leaf.getFieldInfos().fieldInfo("_type") != null) {
                FixedBitSet roots = new FixedBitSet(leaf.maxDoc());
                roots.or(DocValues.getNumeric(leaf, "_primary_term"));
                found.and(roots);
            }
            rows[segment] = found;
        }
        return rows[segment];
    }

    /** For each field, the _seq_no of a live document with several doc values in it, or -1. */
    public long[] findSeveral(String[] fields) throws IOException {
        long[] found = new long[fields.length];
        Arrays.fill(found, -1);
        for (int segment = 0; segment < rows.length; segment++) {
            LeafReader leaf = leaf(segment);
            for (int i = 0; i < fields.length; i++) {
                Cancellation.check();
                int doc = found[i] < 0 ? firstWithSeveral(leaf, fields[i]) : END;
                if (doc != END) {
                    // A nested child precedes its root.
                    NumericDocValues seqNos = DocValues.getNumeric(leaf, SEQ_NO);
                    seqNos.advanceExact(rows(segment).nextSetBit(doc));
                    found[i] = seqNos.longValue();
                }
            }
        }
        return found;
    }

    private static int firstWithSeveral(LeafReader leaf, String field) throws IOException {
        DocValuesType type = docValuesType(leaf, field);
        Bits live = leaf.getLiveDocs();
        if (type == DocValuesType.SORTED_NUMERIC) {
            SortedNumericDocValues values = leaf.getSortedNumericDocValues(field);
            while (DocValues.unwrapSingleton(values) == null && values.nextDoc() != END) {
                if (values.docValueCount() > 1 && (live == null || live.get(values.docID()))) {
                    return values.docID();
                }
            }
        } else if (type == DocValuesType.SORTED_SET) {
            SortedSetDocValues values = leaf.getSortedSetDocValues(field);
            while (DocValues.unwrapSingleton(values) == null && values.nextDoc() != END) {
                if (Lucene.hasSeveral(values) && (live == null || live.get(values.docID()))) {
                    return values.docID();
                }
            }
        }
        return END;
    }

    /** The fields in which the index holds a value of some live document, one after another with a NUL between. */
    public String filledFields() throws IOException {
        Set<String> filled = new HashSet<>();
        for (LeafReaderContext context : reader.leaves()) {
            FilledFields.addTo(filled, context.reader());
        }
        return String.join("\0", filled);
    }

    /** Whether the field has vectors of floats as they were written, and with `inEveryRow`, whether no row lacks one. */
    public boolean hasFloatVectors(int segment, String field, boolean inEveryRow) throws IOException {
        LeafReader leaf = leaf(segment);
        FieldInfo info = leaf.getFieldInfos().fieldInfo(field);
        if (info == null || Lucene.floatDimension(info) == 0) {
            return false;
        }
        // Elasticsearch scales a vector to length 1 for the cosine, and then keeps its length in this field.
        if (leaf.getFieldInfos().fieldInfo(field + "._magnitude") != null) {
            return false;
        }
        if (!inEveryRow) {
            return true;
        }
        FixedBitSet filled = new FixedBitSet(leaf.maxDoc());
        filled.or(FilledFields.documentsWith(leaf, field));
        return FixedBitSet.andNotCount(rows(segment), filled) == 0;
    }

    public long seqNoOf(int doc) throws IOException {
        LeafReaderContext context = reader.leaves().get(ReaderUtil.subIndex(doc, reader.leaves()));
        NumericDocValues seqNos = DocValues.getNumeric(context.reader(), SEQ_NO);
        seqNos.advanceExact(doc - context.docBase);
        return seqNos.longValue();
    }

    /** The _seq_no of about `count` evenly spaced rows, from which to choose where to split the shard. */
    public long[] sampleSeqNos(int count) throws IOException {
        int step = Math.max(1, reader.maxDoc() / count);
        List<LeafReaderContext> leaves = reader.leaves();
        long[] sample = new long[reader.maxDoc() / step + leaves.size()];
        int size = 0;
        for (LeafReaderContext context : leaves) {
            FixedBitSet live = rows(context.ord);
            NumericDocValues seqNos = DocValues.getNumeric(context.reader(), SEQ_NO);
            for (long doc = 0; doc < live.length(); doc += step) {
                if (live.get((int) doc) && seqNos.advanceExact((int) doc)) {
                    sample[size++] = seqNos.longValue();
                }
            }
        }
        return Arrays.copyOf(sample, size);
    }

    private static DocValuesType docValuesType(LeafReader leaf, String field) {
        FieldInfo info = leaf.getFieldInfos().fieldInfo(field);
        return info == null ? DocValuesType.NONE : info.getDocValuesType();
    }
}
