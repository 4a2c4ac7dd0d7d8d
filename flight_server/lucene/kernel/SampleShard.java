package shardflight;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.apache.lucene.document.Field;
import org.apache.lucene.document.IntPoint;
import org.apache.lucene.document.LongPoint;
import org.apache.lucene.document.NumericDocValuesField;
import org.apache.lucene.document.SortedNumericDocValuesField;
import org.apache.lucene.document.SortedSetDocValuesField;
import org.apache.lucene.document.StoredField;
import org.apache.lucene.document.StringField;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.NoMergePolicy;
import org.apache.lucene.index.Term;
import org.apache.lucene.store.Directory;
import org.apache.lucene.store.MMapDirectory;
import org.apache.lucene.store.NoLockFactory;
import org.apache.lucene.util.BytesRef;

/**
 * Writes the shard that a new server reads to warm up. Compiled code is thrown away at a branch that it has never
 * taken, so the fields differ in how Lucene packs them, and the segments in whether they have deletes.
 */
public final class SampleShard {
    private static final String SOFT_DELETES = "__soft_deletes";
    private static final int SEGMENT_ROWS = 6000;
    private static final int[] STATUSES = {200, 200, 200, 200, 200, 200, 301, 404, 500, 503};
    private static final String[] LEVELS = {"INFO", "DEBUG", "WARN", "ERROR"};

    private SampleShard() {}

    public static void write(String folder) throws IOException {
        IndexWriterConfig config = new IndexWriterConfig(null).setSoftDeletesField(SOFT_DELETES).setMergePolicy(NoMergePolicy.INSTANCE);
        Random random = new Random(1);
        Field deleted = new NumericDocValuesField(SOFT_DELETES, 1);
        try (Directory directory = new MMapDirectory(Path.of(folder), NoLockFactory.INSTANCE);
                IndexWriter writer = new IndexWriter(directory, config)) {
            for (int row = 0; row < 2 * SEGMENT_ROWS; row++) {
                if (row == SEGMENT_ROWS) {
                    writer.commit();
                    writer.getConfig().setUseCompoundFile(false);
                }
                if (row > SEGMENT_ROWS && row % 2500 == 0) {
                    writer.softUpdateDocument(new Term("service", "s" + row % 41), List.of(deleted), deleted);
                }
                writer.addDocument(document(row, random));
            }
        }
    }

    /** Makes the next read decompress its terms again. */
    public static void forgetTerms() {
        Dictionary.forgetAll();
        ShardTerms.forgetAll();
    }

    private static List<Field> document(int row, Random random) {
        long time = 1_700_000_000_000L + 1000L * row;
        int status = STATUSES[random.nextInt(STATUSES.length)];
        String level = LEVELS[random.nextInt(LEVELS.length)];
        String path = (row % 2 == 0 ? "/orders/of/the/day/" : "/") + random.nextInt(9000) + "/items?page=1";
        byte[] address = new byte[16];
        random.nextBytes(address);
        byte[] network = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -1, 10, 0, (byte) random.nextInt(24)};
        System.arraycopy(network, 0, address, 0, row % 10 == 0 ? 12 : network.length);
        String source = "{\"time\":" + time + ",\"level\":\"" + level + "\",\"path\":\"" + path + "\",\"place\":{\"lat\":" + row + "}}";
        List<Field> fields = new ArrayList<>(List.of(
                new StoredField("_source", source.getBytes(StandardCharsets.UTF_8)),
                new NumericDocValuesField(ShardCommit.SEQ_NO, row),
                new NumericDocValuesField("_primary_term", 1),
                new LongPoint("time", time),
                new SortedNumericDocValuesField("time", time),
                new IntPoint("status", status),
                new SortedNumericDocValuesField("status", status),
                new StringField("service", "s" + row % 41, Field.Store.NO),
                new StringField("level", level, Field.Store.NO),
                new SortedSetDocValuesField("level", new BytesRef(level)),
                new SortedSetDocValuesField("path", new BytesRef(path)),
                new SortedSetDocValuesField("address", new BytesRef(address))));
        fields.add(new SortedNumericDocValuesField("seconds", Double.doubleToLongBits(random.nextDouble())));
        if (row % 1000 < 900 || row % 3 == 0) {
            fields.add(new SortedNumericDocValuesField("size", random.nextInt()));
        }
        return fields;
    }
}
